package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/internal/ops/metrics"
)

func init() { addCommand(groupOperate, newMetricsCommand()) }

func newMetricsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "metrics --listen HOST:PORT",
		Short: "Export every pool on this machine to Prometheus",
		Long: `Serve /metrics for all of this user's pools, or as root for every user's, until interrupted.
The arbiter of shared cards and its members are served too.

The exporter only reads. It has no authentication, so choose the address with care.`,
		Example: `  gpupolicy metrics --listen 127.0.0.1:9477`,
		Args:    cobra.NoArgs,
	}
	listen := cmd.Flags().String("listen", "", "the `address` to serve on, such as 127.0.0.1:9477; port 0 takes a free one")
	cobra.CheckErr(cmd.MarkFlagRequired("listen"))
	completeFlag(cmd, "listen", cobra.NoFileCompletions)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, _, err := net.SplitHostPort(*listen); err != nil { // an empty one would mean every interface
			return badInput(fmt.Errorf("--listen %.64q is not HOST:PORT: write it as 127.0.0.1:9477", *listen))
		}
		address, err := net.ResolveTCPAddr("tcp", *listen)
		if err != nil {
			return badInput(fmt.Errorf("--listen: %w", err))
		}
		listener, err := net.ListenTCP("tcp", address)
		if err != nil {
			return err
		}
		return serveMetrics(cmd, listener)
	}
	return cmd
}

func serveMetrics(cmd *cobra.Command, listener net.Listener) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	routes := http.NewServeMux()
	routes.Handle("GET /{$}", http.RedirectHandler("/metrics", http.StatusFound))
	routes.Handle("GET /metrics", metrics.Handler(func(ctx context.Context) ([]control.Outcome, error) {
		return control.Survey(ctx, control.Folders())
	}, glanceAtArbiter, newLogger(cmd)))
	server := &http.Server{Handler: routes, ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 5 * time.Minute}
	context.AfterFunc(ctx, func() { server.Close() })

	fmt.Fprintf(cmd.ErrOrStderr(), "Serving http://%s/metrics\n", listener.Addr())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
