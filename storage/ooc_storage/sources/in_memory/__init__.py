"""Tables that the calling program hands over: Arrow streams, data frames and matrices."""
