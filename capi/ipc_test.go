package capi_test

import "testing"

func TestSharingBetweenProcesses(t *testing.T) {
	says := map[string][]string{
		"the_receiver_outlives_a_free":           {"the block has been freed"},
		"the_receiver_outlives_the_sender":       {"cannot open the memory of process", "it has ended"},
		"a_full_table_of_files_is_an_error":      {"ulimit -n"},
		"a_failed_open_leaves_nothing":           {"could not pass on a page"},
		"a_driver_that_refuses_exportable_pages": {"cannot pass this card's pages"},
	}
	eachCase(t, "ipc", func(t *testing.T, name string) {
		launch(t, "--limit 256MiB", "ipc", name).exits(0, says[name]...)
	})
}
