# The "+ BERT" rows of Hiraoka et al.'s Table 2; see hiraoka_bilstm.yaml. It needs a GPU.
#   fairseq-cwr experiment configs/hiraoka_bert.yaml --root DATA
title: Word-level perturbation with BERT
task: classification

corpora:
  twitter-en: {prepare: --train twitter_en.csv --pretrained google-bert/bert-base-uncased}

# The paper states neither which BERT-base it used nor how it was tuned: this project chose these.
flags: >
  --arch hf_encoder --optimizer adam --lr 2e-5 --weight-decay 0.01 --clip-norm 1
  --batch-size 32 --max-epoch 5
  --best-checkpoint-metric macro_f1 --maximize-best-checkpoint-metric

metrics: [macro-f1, accuracy]
seeds: [1, 2, 3, 4, 5]
rates: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
baseline: wr
systems: [none, wd, utr, lm, wr, wr-l, cwr, cwr-l]
