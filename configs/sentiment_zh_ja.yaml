# Chinese and Japanese sentiment, for one CPU core. DATA holds CPED's CSV files in
# sentiment-zh-cped/, and the JRTE corpus's pn.tsv in sentiment-ja-jrte/:
#   fairseq-cwr experiment configs/sentiment_zh_ja.yaml --root DATA
title: BiLSTM on Chinese and Japanese sentiment
task: classification

corpora:
  # The larger of CPED's two held-out files serves for training, the other for testing.
  zh:
    prepare: >
      --train sentiment-zh-cped/test_split.csv --test sentiment-zh-cped/valid_split.csv
      --text-column Utterance --label-column Sentiment --language zh --vocab-size 6000
    flags: --batch-size 128 --max-epoch 6
  ja:
    prepare: >
      --train sentiment-ja-jrte/pn.tsv --text-column 3 --label-column 2 --split-column 5
      --language ja --vocab-size 2000

flags: >
  --arch bilstm --encoder-embed-dim 64 --encoder-hidden-size 64
  --optimizer adam --lr 0.003 --batch-size 32 --max-epoch 10 --num-workers 0
  --best-checkpoint-metric macro_f1 --maximize-best-checkpoint-metric

metrics: [macro-f1, accuracy]
seeds: 1
systems: [none, cwr-l]
