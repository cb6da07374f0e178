"""Where an evaluation runs. A runner knows nothing of cells, slots or the store."""
