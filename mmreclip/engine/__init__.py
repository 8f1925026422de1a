"""What both tasks share on mmengine: the DaPL teacher hook, checkpoints and results."""
