"""`--packed` in fairseq: its checks, its dataset and its trainer."""
