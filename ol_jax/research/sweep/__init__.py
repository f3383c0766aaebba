"""Many training runs at once, vmapped over whatever they do not share."""
