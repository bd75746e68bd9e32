"""Choose the threshold from images that the model has not seen."""
