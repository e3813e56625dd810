# The kubectl plugin as an image, for the Job in config/helm-hook.
ARG GO_IMAGE=golang:1.26

FROM --platform=$BUILDPLATFORM ${GO_IMAGE} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags="-s -w -X main.version=$VERSION" -o /kubectl-webhookready ./cmd/kubectl-webhookready

FROM scratch
COPY --from=build /kubectl-webhookready /kubectl-webhookready
USER 65532:65532
ENTRYPOINT ["/kubectl-webhookready"]
