"""Everything about judges: the client, its prompts, sanity checks, bias and calibration."""
