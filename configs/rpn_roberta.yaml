# The protocol of the RPN paper's Tables 5 and 6. It needs a GPU. DATA holds tweeteval/ and cola/:
#   fairseq-cwr experiment configs/rpn_roberta.yaml --root DATA
title: RPN and FreeLB with RoBERTa
task: classification

corpora:
  emoji:
    prepare: --dataset tweeteval/emoji --pretrained FacebookAI/roberta-base
    flags: --max-epoch 5
  # For this task alone the paper starts FreeLB with --freelb-init-range 1e-3.
  emotion: {prepare: --dataset tweeteval/emotion --pretrained FacebookAI/roberta-base}
  sentiment:
    prepare: --dataset tweeteval/sentiment --pretrained FacebookAI/roberta-base
    flags: --max-epoch 3
  hate: {prepare: --dataset tweeteval/hate --pretrained FacebookAI/roberta-base}
  irony: {prepare: --dataset tweeteval/irony --pretrained FacebookAI/roberta-base}
  offensive: {prepare: --dataset tweeteval/offensive --pretrained FacebookAI/roberta-base}
  cola:
    prepare: --dataset cola --pretrained FacebookAI/roberta-base
    metrics: [mcc, accuracy]

# The paper's batch size is 512. Selection by validation accuracy is this project's choice.
flags: >
  --arch hf_encoder --optimizer adam --lr 3e-5 --batch-size 64 --update-freq 8 --max-epoch 10
  --best-checkpoint-metric accuracy --maximize-best-checkpoint-metric

seeds: [1, 2, 3, 4, 5]

systems:
  none:
  RPN: --embed-noise-steps 3
  FreeLB: --freelb-steps 3
  FreeLB+RPN: {method: rpn, flags: --freelb-steps 3}
