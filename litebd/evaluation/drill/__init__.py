"""Plant known backdoors around a classifier, and see which of them its defense stops."""
