package alloc

type quiet struct {
	captures int
	peers    []int
	paused   bool
	pausing  bool // Pause is moving data, which no policy's ceiling stops
}
