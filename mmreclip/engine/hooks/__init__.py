"""The hooks that carry out a method, schedule, evaluate, save and print."""
