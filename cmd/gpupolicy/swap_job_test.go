package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/gpupolicy/gpupolicy"
	"github.com/gpupolicy/gpupolicy/internal/base/units"
	"github.com/gpupolicy/gpupolicy/internal/gpu/cudriver"
	"github.com/gpupolicy/gpupolicy/internal/gpu/verify"
	"github.com/gpupolicy/gpupolicy/internal/ops/control"
	"github.com/gpupolicy/gpupolicy/internal/ops/sharing"
	"github.com/gpupolicy/gpupolicy/internal/testing/fakecuda"
)

// With this variable set, the test binary is a job for the operator's commands to steer.
const jobVariable = "GPUPOLICY_TEST_JOB"

func init() {
	if os.Getenv(jobVariable) == "" {
		return
	}
	if err := runJob(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// A job does what each line of its input says, and answers with a line.
type job struct {
	pool     *gpupolicy.Pool
	verifier *verify.Verifier
	context  cudriver.Context
	held     []gpupolicy.Block

	threads  sync.WaitGroup
	stopping atomic.Bool
	failures [8]error
}

func runJob() error {
	pool, err := gpupolicy.Open(gpupolicy.Options{Control: true, Gated: os.Getenv(jobVariable) == "gated"})
	if err != nil {
		return err
	}
	j := &job{pool: pool}
	if j.verifier, err = verify.Open(0); err != nil {
		return err
	}
	card, err := cudriver.FindDevice(0)
	if err != nil {
		return err
	}
	if j.context, err = card.Retain(); err != nil {
		return err
	}
	fmt.Println("ready")
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		answer := "ok"
		if err := j.obey(lines.Text()); errors.Is(err, gpupolicy.ErrOutOfMemory) {
			answer = "refused"
		} else if err != nil {
			answer = strconv.Quote(err.Error())
		}
		fmt.Println(answer)
	}
	return pool.Close()
}

func (j *job) obey(line string) error {
	verb, rest, _ := strings.Cut(line, " ")
	switch verb {
	case "hold":
		r := gpupolicy.Request{Client: "job"}
		if _, err := fmt.Sscanf(rest, "%d %q", &r.Size, &r.Tag); err != nil {
			return err
		}
		block, err := j.pool.Alloc(context.Background(), r)
		if err != nil {
			return err
		}
		j.held = append(j.held, block)
		return j.submit(func() error { return j.verifier.Fill(0, block.Ptr, block.Size, uint64(block.Ptr)) })
	case "drop":
		last := j.held[len(j.held)-1]
		j.held = j.held[:len(j.held)-1]
		return j.pool.Free(last, 0)
	case "anchor":
		return j.pool.Anchor(context.Background(), j.held[len(j.held)-1])
	case "enter":
		j.pool.Enter(context.Background())
		return nil
	case "leave":
		return j.pool.Leave()
	case "churn":
		for thread := range j.failures {
			j.threads.Go(func() { j.failures[thread] = j.churn(uint64(thread)) })
		}
		return nil
	case "check":
		return j.check()
	}
	return fmt.Errorf("unknown order %q", line)
}

func (j *job) submit(work func() error) error {
	j.pool.Enter(context.Background())
	return errors.Join(work(), j.pool.Leave())
}

// churn keeps a few blocks of changing size on a stream of its own, and checks each before its free.
func (j *job) churn(seed uint64) error {
	stream, err := j.verifier.NewStream()
	if err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(seed, 0))
	var blocks [4]gpupolicy.Block
	var patterns [len(blocks)]uint64
	for turn, left := 0, len(blocks); left > 0; turn++ {
		i := turn % len(blocks)
		err := j.submit(func() error { return j.verifier.Check(stream, blocks[i].Ptr, blocks[i].Size, patterns[i]) })
		if err = errors.Join(err, j.pool.Free(blocks[i], stream)); err != nil {
			return err
		}
		if j.stopping.Load() {
			left--
			continue
		}
		size := 1 + random.Uint64N(1<<(9+random.UintN(13)))
		if blocks[i], err = j.pool.Alloc(context.Background(), gpupolicy.Request{Size: size, Stream: stream, Client: "churn"}); err != nil {
			return err
		}
		patterns[i] = random.Uint64()
		if err := j.submit(func() error { return j.verifier.Fill(stream, blocks[i].Ptr, size, patterns[i]) }); err != nil {
			return err
		}
		if i == 0 { // the queue must not outrun the card
			if err := j.context.WaitStream(cudriver.Stream(stream)); err != nil {
				return err
			}
		}
	}
	return nil
}

// check ends the churn, and fails if any block, freed or held, lost a byte.
func (j *job) check() error {
	j.stopping.Store(true)
	j.threads.Wait()
	err := errors.Join(j.failures[:]...)
	for _, block := range j.held {
		err = errors.Join(err, j.submit(func() error { return j.verifier.Check(0, block.Ptr, block.Size, uint64(block.Ptr)) }))
	}
	mismatch, waitErr := j.verifier.Wait()
	if mismatch != nil {
		return errors.New(mismatch.String())
	}
	return errors.Join(err, waitErr)
}

// An operator has a machine to itself: a private folder of sockets, and the fake driver.
type operator struct {
	*testing.T
	folder string
	share  string // the arbiter's
	env    []string
}

func newOperator(t *testing.T) operator {
	t.Helper()
	fakecuda.Use(t) // for its reasons to skip
	driver, err := fakecuda.Build()
	if err != nil {
		t.Fatal(err)
	}
	o := operator{T: t, folder: t.TempDir(), share: t.TempDir()}
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "GPUPOLICY_") {
			o.env = append(o.env, variable)
		}
	}
	o.env = append(o.env, control.EnvFolder+"="+o.folder, sharing.EnvFolder+"="+o.share)
	o.env = append(o.env, "LD_LIBRARY_PATH="+driver, "FAKE_CUDA_MEMORY=2GiB", "GORACE=atexit_sleep_ms=0")
	return o
}

func (o operator) command(env []string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(o.Context(), "gpupolicy", args...)
	cmd.Env = append(o.env[:len(o.env):len(o.env)], env...)
	return cmd
}

// run returns both streams of a command that must exit with code.
func (o operator) run(code int, args ...string) (stdout, stderr string) {
	o.Helper()
	var out, errOut strings.Builder
	cmd := o.command(nil, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		o.Fatalf("gpupolicy %v: %v, want exit code %d\n%s%s", args, err, code, &out, &errOut)
	}
	return out.String(), errOut.String()
}

// A runningJob is the operator's end of a job.
type runningJob struct {
	operator
	pid     string
	process *exec.Cmd
	orders  io.WriteCloser
	answers *bufio.Scanner
	log     bytes.Buffer // to be read once it has exited
}

func (o operator) start(env ...string) *runningJob {
	o.Helper()
	j := &runningJob{operator: o, process: o.command(append([]string{jobVariable + "=1"}, env...))}
	orders, inErr := j.process.StdinPipe()
	answers, outErr := j.process.StdoutPipe()
	j.process.Stderr = &j.log
	if err := errors.Join(inErr, outErr, j.process.Start()); err != nil {
		o.Fatal(err)
	}
	j.pid, j.orders, j.answers = strconv.Itoa(j.process.Process.Pid), orders, bufio.NewScanner(answers)
	o.Cleanup(func() {
		if _ = j.process.Wait(); o.Failed() { // the test's context has killed it
			o.Logf("the job's log:\n%s", &j.log)
		}
	})
	j.expect("ready")
	return j
}

func (j *runningJob) expect(answer string) {
	j.Helper()
	if j.answers.Scan(); j.answers.Text() != answer {
		j.Fatalf("the job says %s, want %s", j.answers.Text(), answer)
	}
}

func (j *runningJob) order(line, answer string) {
	j.Helper()
	fmt.Fprintln(j.orders, line)
	j.expect(answer)
}

func (j *runningJob) hold(mebibytes uint64, tag, answer string) {
	j.Helper()
	j.order(fmt.Sprintf("hold %d %q", mebibytes*units.MiB, tag), answer)
}

func (j *runningJob) finish() error { return errors.Join(j.orders.Close(), j.process.Wait()) }

func (j *runningJob) endpoint() control.Endpoint {
	j.Helper()
	found, err := control.Find([]string{j.folder}, j.process.Process.Pid)
	if err != nil {
		j.Fatal(err)
	}
	return found[0]
}

func (j *runningJob) status() control.Status {
	j.Helper()
	status, err := j.endpoint().Status(j.Context())
	if err != nil {
		j.Fatal(err)
	}
	return status
}
