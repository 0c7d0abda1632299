# The RPN paper's noises and kernel sizes, for one CPU core. DATA holds tweeteval/:
#   fairseq-cwr experiment configs/tweeteval_textcnn.yaml --root DATA
title: TextCNN on TweetEval emotion
task: classification

corpora:
  emotion: {prepare: --dataset tweeteval/emotion --vocab-size 4000 --lowercase}

flags: >
  --arch textcnn --kernel-sizes 10,20,30 --encoder-embed-dim 48 --filters 32
  --optimizer adam --lr 0.003 --batch-size 32 --max-epoch 6 --num-workers 0
  --best-checkpoint-metric accuracy --maximize-best-checkpoint-metric

metrics: [accuracy, macro-f1]
seeds: [1, 2, 3]

systems:
  none:
  RPN: --embed-noise-steps 3
  SapN: --embed-noise-steps 3
  FreeLB: --freelb-steps 3
  FreeLB+RPN: {method: rpn, flags: --freelb-steps 3}
