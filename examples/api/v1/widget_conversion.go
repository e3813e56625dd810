package v1

// Hub marks v1 as the version that all others convert through.
func (*Widget) Hub() {}
