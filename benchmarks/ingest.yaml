version: 1
name: payments
columns:
  TransactionID: {type: string, required: true}
  CustomerID: {type: string, required: true, pii: true}
  Currency: {type: string, required: true, case: upper}
  TransactionAmount: {type: "decimal(16,2)", required: true}
  TransactionTimestamp: {type: timestamp, required: true}
key: [TransactionID]
partition_by: TransactionTimestamp
assertions:
  - {name: currency, type: in_set, column: Currency, values: [EUR, USD, GBP, CHF, JPY]}
  - {name: one_a_day, type: unique, columns: [CustomerID, date(TransactionTimestamp)]}
