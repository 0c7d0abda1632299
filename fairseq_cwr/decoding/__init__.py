"""Translation, label prediction and export with a trained model."""
