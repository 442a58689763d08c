"""The views of a store that training reads: vocabularies, bins, merged and dense columns."""
