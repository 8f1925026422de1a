"""DaPL and ReCLIP on an image-text encoder."""
