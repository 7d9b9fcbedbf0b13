package metrics

import "github.com/prometheus/client_golang/prometheus"

// A collector reads its values at each scrape.
type collector func(scrape)

// Describe announces nothing, because the series come and go with topics and groups.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

// A scrape takes the values of one collection.
type scrape chan<- prometheus.Metric

func (s scrape) add(f family, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(f.desc, f.kind, value, labels...)
}

// A family is the series of one name.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
