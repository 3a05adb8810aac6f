# What `dq demo` says and runs. {held} is the version that was held last; exit is the code that the step must give.
- say: Monday's file is good.
  run: ingest transactions samples/monday.csv
- say: Tuesday's has five bad rows. They are set aside, and the rest is served.
  run: ingest transactions samples/tuesday.csv
- say: Monday's is sent again. Nothing is doubled.
  run: ingest transactions samples/monday.csv
- say: Wednesday's amounts are in cents. Each row looks fine, but the file as a whole does not.
  run: ingest transactions samples/wednesday.csv
  exit: 1
- say: The corrected file brings every key of the held one, which closes the gap.
  run: ingest transactions samples/wednesday-corrected.csv
- say: Refunds come from a European spreadsheet, and a person signs off each file.
  run: ingest refunds samples/refunds.csv
  exit: 1
- run: approve refunds {held} --reason "totals agree with the ledger"
- say: On Thursday the source sends numeric currency codes. That many errors open the breaker.
  run: ingest transactions samples/thursday.csv
  exit: 1
- say: Readers are told, and still see only the three good days.
  run: state transactions
  exit: 1
- run: query "select TransactionTimestamp::date as day, count(*) as payments from silver.transactions group by 1 order by 1"
