"""`hasten bench`: starts each way to train in a fresh process, and compares what they report."""
