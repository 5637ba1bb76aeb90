package replay

import "time"

// A History is a shared card over time, in at most Buckets columns. How long the scenario takes
// is not known ahead, so the columns grow. Each has a mean, so that the processes add up to the card.
type History struct {
	// Column is the length of each column, and End the moment up to which they are filled.
	Column, End time.Duration
	// Outside and Contexts are the bytes of the card that no pool holds.
	Outside, Contexts Track
	// Processes has an element for each of Sharing.Processes.
	Processes []*ProcessHistory
}

// A ProcessHistory is one process's part of a History.
type ProcessHistory struct {
	// Held and Host are in bytes.
	Held, Host Track
	// Works and Waits are shares of the time. It waits at the gate, or in a call for memory.
	Works, Waits Track
	// Refusals counts the steps with a refusal in each column.
	Refusals Track
}

// A Track has a sum for each column: a figure times the nanoseconds for which it held.
type Track []float64

func newHistory(planned time.Duration) *History {
	// With an eighth to spare for waits, most replays keep their first columns.
	return &History{Column: max((planned+planned/8)/Buckets, time.Microsecond)}
}

// Means is a track's mean in each column.
func (h *History) Means(t Track) []float64 {
	means := make([]float64, (h.End+h.Column-1)/h.Column)
	for i := range min(len(t), len(means)) {
		means[i] = t[i] / float64(min(h.Column, h.End-time.Duration(i)*h.Column))
	}
	return means
}

// widenFor joins columns in pairs until there is one for that moment.
func (h *History) widenFor(moment time.Duration) {
	for ; moment/h.Column >= Buckets; h.Column *= 2 {
		tracks := []*Track{&h.Outside, &h.Contexts}
		for _, p := range h.Processes {
			tracks = append(tracks, &p.Held, &p.Host, &p.Works, &p.Waits, &p.Refusals)
		}
		for _, t := range tracks {
			joined := make(Track, (len(*t)+1)/2)
			for i, sum := range *t {
				joined[i/2] += sum
			}
			*t = joined
		}
	}
}

// extend says that a figure held from End until a moment, for which there must be a column.
func (h *History) extend(t *Track, figure float64, until time.Duration) {
	for from := h.End; from < until && figure != 0; {
		to := min(until, from.Truncate(h.Column)+h.Column)
		h.addAt(t, from, figure*float64(to-from))
		from = to
	}
}

func (h *History) addAt(t *Track, moment time.Duration, amount float64) {
	column := uint32(moment / h.Column)
	*t = reach(*t, column)
	(*t)[column] += amount
}
