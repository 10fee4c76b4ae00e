- id: vocab-check
  name: vocab-check
  description: Find faults in BERT vocabularies. Needs vocab-check on the PATH.
  entry: vocab-check --quiet --by-folder
  language: system
  require_serial: true
  files: (^|/)(vocab\.txt|(tokenizer|tokenizer_config|special_tokens_map|added_tokens|config)\.json)$
