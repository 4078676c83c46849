"""Makes what the package ships: the upscaler, the detector, the demo and the rule's weights."""
