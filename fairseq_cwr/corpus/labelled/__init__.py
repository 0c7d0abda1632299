"""Convert labelled text to a data-bin for `classification_perturb`, without importing fairseq."""
