"""Training of fairseq's Transformer on packed rows of a static shape. It needs torch only."""
