"""Tables of means, and the formats that they are written in."""
