package certwatch

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/webhookready/webhookready/diagnosis"
	"github.com/webhookready/webhookready/internal/certchain"
)

const (
	// settleTime lets a writer finish the second file before the first is reported as wrong.
	settleTime = 200 * time.Millisecond
	// eventPause folds a burst of events into one read, and bounds the cost of a busy directory.
	eventPause = 20 * time.Millisecond
)

const mountFix = "check that the Secret exists and is mounted there; the files are loaded as soon as they appear; " +
	"to run without webhooks, set ENABLE_WEBHOOKS=false"

func (w *Watcher) followFiles(ctx context.Context) {
	certPath, keyPath := w.options.certPath(), w.options.keyPath()
	events := newFileEvents()
	defer events.close()

	for last := (reading{}); ; {
		// Watch before reading, or a write between the two would be missed.
		watched := events.watch(certPath, keyPath)
		files := readFiles(certPath, keyPath)
		if last.pair != nil && files.pair == nil && sleep(ctx, settleTime) {
			files = readFiles(certPath, keyPath)
		}
		needed := w.needsFiles()
		changed := !files.same(last)
		// A wait for files polls fast, and should not count as a flood of errors.
		if needed && (changed || watched) {
			countRead(files)
		}
		if last = files; changed {
			w.observe(func(seen *observations, served *pair) { seen.sawFiles(files, served) })
			w.rereadSecret.raise()
		}
		delay := slowPoll
		if !watched && needed {
			delay = fastPoll
		} else if !watched {
			delay = time.Second
		}
		if !events.changed.wait(ctx, delay) || !sleep(ctx, eventPause) {
			return
		}
	}
}

// needsFiles reports whether the files are the source in use.
func (w *Watcher) needsFiles() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.seen.delegated && (!w.seen.wantSecret || w.seen.apiFault != nil)
}

func (r reading) same(other reading) bool {
	if r.pair != nil {
		return other.pair.is(r.pair.tls)
	}
	return other.fault != nil && sameFault(r.fault, other.fault) && r.fault.Evidence == other.fault.Evidence
}

func readFiles(certPath, keyPath string) reading {
	var documents [2]document
	for i, path := range []string{certPath, keyPath} {
		data, err := readFile(path)
		if errors.Is(err, fs.ErrNotExist) {
			return missing(path+" does not exist", err.Error(), mountFix)
		} else if err != nil {
			return reading{fault: &diagnosis.Finding{
				Reason:   diagnosis.CertificateInvalid,
				Cause:    path + " cannot be read",
				Evidence: err.Error(),
				Fix:      "make it a regular file that this user may read: see the volume's defaultMode and the pod's fsGroup",
				Err:      err,
			}}
		}
		documents[i] = document{path, data}
	}
	return parsePair(documents[0], documents[1])
}

// readFile reads just enough to show that a file is over the limit.
func readFile(path string) ([]byte, error) {
	// Opening a pipe would block.
	if info, err := os.Stat(path); err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a regular file")
	}
	file, err := os.Open(path) //nolint:gosec // The path is the user's option.
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return io.ReadAll(io.LimitReader(file, certchain.MaxPEMSize+1))
}
