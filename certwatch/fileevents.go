package certwatch

import (
	"path/filepath"
	"slices"

	"github.com/fsnotify/fsnotify"
)

// fileEvents says when files may have changed. It watches directories, because
// kubelet and most editors replace a file rather than write to it.
type fileEvents struct {
	changed signal
	// notifier is nil if the system has none to spare, which leaves polling.
	notifier *fsnotify.Watcher
	done     chan struct{}
}

func newFileEvents() *fileEvents {
	events := &fileEvents{changed: newSignal(), done: make(chan struct{})}
	if notifier, err := fsnotify.NewWatcher(); err == nil {
		events.notifier = notifier
		go events.forward()
	}
	return events
}

func (e *fileEvents) forward() {
	defer close(e.done)
	for open := true; open; e.changed.raise() {
		select {
		case _, open = <-e.notifier.Events:
		case _, open = <-e.notifier.Errors: // An overflow, after which anything may have changed.
		}
	}
}

// watch follows the directories of the paths and of what they link to, as they
// are now. It reports whether a change to any of the paths will raise an event.
func (e *fileEvents) watch(paths ...string) (complete bool) {
	if e.notifier == nil {
		return false
	}
	complete = true
	var directories []string
	for _, path := range paths {
		// Real names, so that a directory is watched once however it is reached.
		if directory, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
			directories = append(directories, directory)
		}
		if target, err := filepath.EvalSymlinks(path); err == nil {
			directories = append(directories, filepath.Dir(target))
		} else {
			complete = false
		}
	}
	for _, watched := range e.notifier.WatchList() {
		if !slices.Contains(directories, watched) {
			_ = e.notifier.Remove(watched) // Fails only if it is gone already.
		}
	}
	for _, directory := range directories {
		if e.notifier.Add(directory) != nil {
			complete = false
		}
	}
	return complete
}

func (e *fileEvents) close() {
	if e.notifier != nil {
		_ = e.notifier.Close()
		<-e.done
	}
}
