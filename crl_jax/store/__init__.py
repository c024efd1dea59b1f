"""The model file, pickles, and the migrations of earlier formats."""
