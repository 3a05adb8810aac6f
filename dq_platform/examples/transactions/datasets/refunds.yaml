# yaml-language-server: $schema=../.schemas/dataset.json
version: 1
name: refunds
description: Refunds typed into a spreadsheet. A person signs off each file.
owner: payments
columns:
  RefundID: {type: string, required: true}
  TransactionID: {type: string, required: true}
  Amount: {type: "decimal(16,2)", required: true}
  RefundedOn: {type: date, required: true}
key: [RefundID]
gate: {approval: true}
quarantine_retention: 90d
assertions:
  - {name: known_transaction, type: references, column: TransactionID, to: transactions.TransactionID}
