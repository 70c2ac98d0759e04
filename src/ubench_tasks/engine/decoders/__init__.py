"""The three decoding paths, from the fastest to the most general: packed, stepped, batched."""
