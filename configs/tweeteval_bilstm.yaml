# The nine word-level settings at their default rates, and two with the recommended recipe's
# consistency weight, for one CPU core. DATA holds tweeteval/:
#   fairseq-cwr experiment configs/tweeteval_bilstm.yaml --root DATA
title: BiLSTM on TweetEval emotion
task: classification

corpora:
  emotion: {prepare: --dataset tweeteval/emotion --vocab-size 4000 --lowercase}

flags: >
  --arch bilstm --encoder-embed-dim 64 --encoder-hidden-size 64
  --optimizer adam --lr 0.003 --batch-size 32 --max-epoch 10 --num-workers 0
  --best-checkpoint-metric macro_f1 --maximize-best-checkpoint-metric

metrics: [macro-f1, accuracy]
seeds: [1, 2, 3]

systems:
  none:
  sr:
  wd:
  utr:
  lm:
  wr:
  wr-l:
  cwr:
  cwr-l:
  R-Drop: --consistency-weight 1
  cwr-l with consistency: {method: cwr-l, flags: --consistency-weight 1}
