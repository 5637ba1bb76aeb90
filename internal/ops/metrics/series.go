package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpupolicy/gpupolicy/engine"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
)

// A series is the label values so far.
type series struct {
	out    chan<- prometheus.Metric
	labels []string
}

func (s series) with(labels ...string) series {
	more := series{s.out, append([]string(nil), s.labels...)}
	for _, label := range labels {
		more.labels = append(more.labels, units.Plain(label))
	}
	return more
}

func (s series) send(desc *prometheus.Desc, kind prometheus.ValueType, value float64) {
	metric, err := prometheus.NewConstMetric(desc, kind, value, s.labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	s.out <- metric
}

func (s series) gauge(desc *prometheus.Desc, value uint64) {
	s.send(desc, prometheus.GaugeValue, float64(value))
}

func (s series) flag(desc *prometheus.Desc, set bool) {
	var value uint64
	if set {
		value = 1
	}
	s.gauge(desc, value)
}

// byName adds up names that units.Plain makes identical, since a series may appear only once.
func (s series) byName(desc *prometheus.Desc, usage map[string]engine.Usage) {
	live := make(map[string]uint64, len(usage))
	for name, used := range usage {
		live[units.Plain(name)] += used.Live
	}
	for name, bytes := range live {
		s.with(name).gauge(desc, bytes)
	}
}
