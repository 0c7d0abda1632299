# The BiLSTM protocol of Hiraoka et al.'s Table 2: 16,000 pieces, an 8:1:1 split, rates searched on
# validation data, five seeds, F1, and tests against wr. It needs a GPU. DATA holds your own copies
# of the sentiment corpora, with the columns "text" and "label":
#   fairseq-cwr experiment configs/hiraoka_bilstm.yaml --root DATA
title: Word-level perturbation with a BiLSTM
task: classification

corpora:
  twitter-en: {prepare: --train twitter_en.csv --vocab-size 16000}
  twitter-ja: {prepare: --train twitter_ja.csv --vocab-size 16000 --language ja}
  weibo-zh: {prepare: --train weibo_zh.csv --vocab-size 16000 --language zh}

# The paper states no layer sizes, optimiser or number of epochs: this project chose these.
flags: >
  --arch bilstm --optimizer adam --lr 0.001 --batch-size 128 --max-epoch 20
  --best-checkpoint-metric macro_f1 --maximize-best-checkpoint-metric

metrics: [macro-f1, accuracy]
seeds: [1, 2, 3, 4, 5]
rates: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
baseline: wr
systems: [none, sr, wd, utr, lm, wr, wr-l, cwr, cwr-l]
