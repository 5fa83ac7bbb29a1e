"""Remove from the store what it holds of a field's values, once the field has become private.

`hidden` says what must go, `results` and `profiles` take it out of those values, and `history` rewrites the store.
"""
