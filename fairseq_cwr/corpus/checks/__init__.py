"""Check a parallel corpus for defects that training would not report."""
