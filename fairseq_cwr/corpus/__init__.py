"""Convert text to data-bins: readers, checks, splits, subwords and fairseq's file formats."""
