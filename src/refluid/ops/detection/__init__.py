"""Single-shot object detection, and the geometry of boxes that every detector shares."""
