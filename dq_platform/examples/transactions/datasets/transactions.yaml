# yaml-language-server: $schema=../.schemas/dataset.json
version: 1
name: transactions
description: Card payments, one file a day.
owner: payments
columns:
  TransactionID: {type: string, required: true}
  CustomerID: {type: string, required: true, pii: true, aliases: [account_id]}
  Currency: {type: string, required: true, case: upper}
  TransactionAmount: {type: "decimal(16,2)", required: true}
  TransactionTimestamp: {type: timestamp, required: true}
key: [TransactionID]
partition_by: TransactionTimestamp
gate:
  ceiling: 0.02
  breaker: {errors: 100, within: 1h}
quarantine_retention: 90d
assertions:
  - {name: known_currency, type: in_set, column: Currency, values: [EUR, USD, GBP, CHF, JPY], code: CURRENCY_ERROR}
  - {name: plausible, type: between, column: TransactionAmount, min: -1000000, max: 1000000}
  - {name: id_shape, type: matches, column: TransactionID, pattern: "TX[0-9]+"}
  - {name: whole_yen, type: expression, sql: "Currency <> 'JPY' OR TransactionAmount % 1 = 0"}
  - {name: one_a_day, type: unique, columns: [CustomerID, date(TransactionTimestamp)], code: DUPLICATE_BUSINESS_KEY}
  - {name: volume, type: row_count, min: 100}
  - {name: usual_size, type: aggregate, metric: mean, column: TransactionAmount, max: 500, group_by: [Currency]}
