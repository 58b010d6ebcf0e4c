"""The exporters that come with assetd."""
