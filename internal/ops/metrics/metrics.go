// Package metrics exports the pools on a machine, and their arbiter, to Prometheus.
// It runs in a process of its own and asks each one's socket at every scrape, so
// that no job links the client library or opens a port.
package metrics

import (
	"context"
	"net/http"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
)

// maxScrapes bounds the questions that scrapers can put to a job at once.
const maxScrapes = 4

// A Survey asks every pool for its state.
type Survey func(context.Context) ([]control.Outcome, error)

// A Glance asks the arbiter for its state. With no arbiter, both results are nil.
type Glance func(context.Context) (*sharing.Report, error)

// Handler serves the metrics of what survey and glance find.
func Handler(survey Survey, glance Glance, log hclog.Logger) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{survey, glance})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{
		ErrorLog:            log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Error}),
		ErrorHandling:       promhttp.ContinueOnError, // one pool's odd reply must not hide the others
		MaxRequestsInFlight: maxScrapes,
	})
}

type collector struct {
	survey Survey
	glance Glance
}

func (collector) Describe(descs chan<- *prometheus.Desc) {
	describePools(descs)
	describeArbiter(descs)
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	var report *sharing.Report
	var silence error
	var asking sync.WaitGroup // side by side, so that a stopped pool and a stopped arbiter cost one wait
	asking.Go(func() { report, silence = c.glance(context.Background()) })
	outcomes, err := c.survey(context.Background())
	if asking.Wait(); err != nil {
		out <- prometheus.NewInvalidMetric(up, err)
		return
	}
	collectPools(series{out: out}, outcomes)
	if report != nil || silence != nil {
		collectArbiter(series{out: out}, report)
	}
}
