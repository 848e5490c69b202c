"""The compiled solver of a tape, for stiff and other equations alike."""
