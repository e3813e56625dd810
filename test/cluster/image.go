//go:build linux

package cluster

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
)

// LoadImage gives the nodes an image that holds one static binary as /manager.
// The image runs it with args, as user 65532.
func (c *Cluster) LoadImage(ctx context.Context, name, binary string, args ...string) error {
	return c.LoadImageAs(ctx, name, binary, append([]string{"/manager"}, args...))
}

// LoadImageAs is LoadImage with the binary at the absolute path entrypoint[0].
func (c *Cluster) LoadImageAs(ctx context.Context, name, binary string, entrypoint []string) error {
	program, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	image, err := imageArchive(name, program, entrypoint)
	if err != nil {
		return err
	}
	path := c.state.path("image.tar")
	if err := os.WriteFile(path, image, 0o600); err != nil {
		return err
	}
	if c.imageCommand != nil {
		_, err = Output(c.Command(ctx, c.imageCommand[0], slices.Concat(c.imageCommand[1:], []string{path})...))
	} else {
		_, err = c.ctr(ctx, "images", "import", path)
	}
	return errors.Join(err, os.Remove(path))
}

// imageArchive has the format of docker save.
func imageArchive(name string, program []byte, entrypoint []string) ([]byte, error) {
	layer, layerErr := archive(map[string][]byte{entrypoint[0][1:]: program})
	config, configErr := json.Marshal(map[string]any{
		"os": "linux", "architecture": runtime.GOARCH,
		"config": map[string]any{"Entrypoint": entrypoint, "User": "65532:65532"},
		"rootfs": map[string]any{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	})
	manifest := fmt.Appendf(nil, `[{"RepoTags": [%q], "Config": "config", "Layers": ["layer"]}]`, name)
	image, err := archive(map[string][]byte{"manifest.json": manifest, "config": config, "layer": layer})
	return image, errors.Join(layerErr, configErr, err)
}

func archive(files map[string][]byte) ([]byte, error) {
	var buffer bytes.Buffer
	writer := tar.NewWriter(&buffer)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := writer.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(files[name]))}); err != nil {
			return nil, err
		}
		if _, err := writer.Write(files[name]); err != nil {
			return nil, err
		}
	}
	err := writer.Close()
	return buffer.Bytes(), err
}
