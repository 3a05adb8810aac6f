# Fourteen assertions: five required columns, the key, four row rules and four on the whole file.
version: 1
name: payments
columns:
  TransactionID: {type: string, required: true}
  CustomerID: {type: string, required: true}
  TransactionAmount: {type: "decimal(18,2)", required: true}
  Currency: {type: string, required: true}
  TransactionTimestamp: {type: timestamp, required: true}
key: [TransactionID]
assertions:
  - {name: currency, type: in_set, column: Currency, values: [EUR, USD, GBP, CHF, JPY]}
  - {name: id_shape, type: matches, column: TransactionID, pattern: "TX[0-9]{11}"}
  - {name: customer_shape, type: matches, column: CustomerID, pattern: "[0-9]{9}"}
  - {name: plausible, type: between, column: TransactionAmount, min: -1000000, max: 1000000}
  - {name: some_rows, type: row_count, min: 1}
  - {name: mean, type: aggregate, metric: mean, column: TransactionAmount, min: 0}
  - {name: total, type: aggregate, metric: sum, column: TransactionAmount, min: 0}
  - {name: largest, type: aggregate, metric: max, column: TransactionAmount, max: 1000000}
