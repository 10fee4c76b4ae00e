- id: vocab-check
  name: vocab-check
  description: Find faults in BERT vocabularies. Needs vocab-check on the PATH.
  entry: vocab-check --quiet
  language: system
  files: (^|/)(vocab\.txt|tokenizer\.json)$
