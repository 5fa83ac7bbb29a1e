"""Find the few rows of a large text column that break its patterns, without running a regular expression on each.

A text's *shape* has, in place of each ASCII character, the first one that none of the column's regular expressions
tells apart from it. For `^[A-Z]+[0-9]+$`, the shape of `SAVE1234` is `AAAA0000`. A text and its shape match the same
expressions and have the same length, and most columns have few shapes. So the rules' own predicates are run on the
distinct shapes, and the rows whose shape is known to break none are left out of the pass that counts and samples.
"""
