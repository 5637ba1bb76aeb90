package sharing

import (
	"cmp"
	"os"
	"strconv"
	"strings"

	"github.com/gpupolicy/gpupolicy/internal/alloc"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/internal/ops/settings"
)

// A Wish is what a member says of itself.
type Wish struct {
	Name      string      `json:"name"`
	Job       string      `json:"job,omitempty"`
	Priority  int64       `json:"priority,omitempty"`
	Guarantee alloc.Limit `json:"guarantee,omitzero"`
}

// WishOf is this process's.
func WishOf(s settings.Settings) Wish {
	return Wish{
		Name: cmp.Or(s.Name.Value, shortName(control.CommandLine())), Job: jobOf(os.Getenv, os.Getppid()),
		Priority: s.Priority.Value, Guarantee: s.Guarantee.Value,
	}
}

// shortName is the program, and an interpreter's script or module. Other users may read it, and arguments may hold secrets.
func shortName(commandLine string) string {
	words := strings.Fields(commandLine)
	if len(words) == 0 {
		return ""
	}
	for i, word := range words[1:] {
		switch {
		case !strings.HasPrefix(words[0], "python") || word == "-c":
			return words[0]
		case words[i] == "-m" || strings.HasSuffix(word, ".py"):
			return words[0] + " " + word[strings.LastIndexByte(word, '/')+1:]
		}
	}
	return words[0]
}

// EnvJob names the variable that makes processes one job, whatever started them.
const EnvJob = "GPUPOLICY_JOB"

// JobVariables are the others that jobOf reads.
var JobVariables = []string{"MASTER_ADDR", "MASTER_PORT", "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_STEP_NUM_TASKS", "PMI_SIZE"}

// jobOf names the rendezvous of which a process is a rank, or is empty.
func jobOf(getenv func(string) string, parent int) string {
	several := func(variable string) bool {
		count, _ := strconv.Atoi(getenv(variable)) // anything else counts as none
		return count > 1
	}
	mpi := cmp.Or(getenv("PMIX_NAMESPACE"), getenv("OMPI_MCA_ess_base_jobid"))
	switch {
	case getenv(EnvJob) != "":
		return "named " + getenv(EnvJob)
	case getenv("MASTER_ADDR") != "" && getenv("MASTER_PORT") != "":
		return "torch " + getenv("MASTER_ADDR") + ":" + getenv("MASTER_PORT")
	case mpi != "":
		return "mpi " + mpi
	case several("PMI_SIZE"): // MPICH names no job, but one proxy starts all of a node's ranks
		return "pmi " + strconv.Itoa(parent)
	case several("SLURM_STEP_NUM_TASKS"):
		return "slurm " + getenv("SLURM_JOB_ID") + "." + getenv("SLURM_STEP_ID")
	}
	return ""
}
