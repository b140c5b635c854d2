FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -tags=grpcnotrace -trimpath -ldflags='-s -w' -o /out/peer ./cmd/peer && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/peer /usr/bin/peer
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV PEER_DATA_DIR=/data
VOLUME /data
EXPOSE 4747/tcp 4747/udp
ENTRYPOINT ["/usr/bin/peer"]
CMD ["run"]
