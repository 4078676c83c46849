"""Work out what lies behind overruled answers: group the images, estimate their trigger, and replay it."""
