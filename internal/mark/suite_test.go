package mark_test

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

func TestMark(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Mark")
}
