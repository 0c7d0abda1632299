"""Tables and figures of a study, from the runs that have finished."""
